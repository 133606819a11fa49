# Counts, at five lines a second.
apiVersion: v1
kind: Pod
metadata:
  name: quiet
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: localhost/busybox:test
      imagePullPolicy: Never
      command: [/busybox, sh, -c, "n=0; while :; do let n++; echo $n; /busybox usleep 200000; done"]
