# The kubelet's settings for a node with /var/log/pods on bookiefs. See docs/kubernetes.md.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration

# No log gets this large, whatever the quota of its ring, so the kubelet never renames, compresses or prunes one.
# A negative size would turn rotation off too, but with it the removal of dead containers' logs.
containerLogMaxSize: 1Ti
