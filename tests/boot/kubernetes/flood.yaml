# Prints all that the probe writes to a FIFO, so that the probe sets the pace and knows each line.
apiVersion: v1
kind: Pod
metadata:
  name: flood
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: localhost/busybox:test
      imagePullPolicy: Never
      command: [/busybox, sh, -c, "echo ready; exec /busybox cat 0<>/feed"]
      volumeMounts:
        - { name: feed, mountPath: /feed }
  volumes:
    - name: feed
      hostPath: { path: /run/feed }
