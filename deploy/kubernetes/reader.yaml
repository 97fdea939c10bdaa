# A pod for `kubectl cp` to read the results through, once the job's own pods are gone.
apiVersion: v1
kind: Pod
metadata:
  name: dsgd-reader
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: reader
      image: busybox:1.37
      command: [sleep, "3600"]
      volumeMounts:
        - {name: results, mountPath: /results, readOnly: true}
  volumes:
    - name: results
      persistentVolumeClaim: {claimName: dsgd-results}
