# Holds the results. It has a file of its own so that deleting the job does not delete it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dsgd-results
spec:
  accessModes: [ReadWriteOnce]  # only the head writes results
  resources:
    requests: {storage: 20Gi}
