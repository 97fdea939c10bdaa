# One sweep on a Ray cluster that KubeRay (1.6 or newer) starts for it and deletes afterwards.
# Fill in CHANGE_ME with the image built from the Dockerfile, and apply volume.yaml first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dsgd
spec:
  entrypoint: dsgd sweep quickstart cluster.nodes=3 --results /results  # the head and two workers
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay generates it, and keeps it in a Secret
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # it runs the driver and MLflow, and no training
        disable-usage-stats: "true"
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
          containers:
            - name: head
              image: &image CHANGE_ME_IMAGE
              envFrom:
                # To track on a server: MLFLOW_TRACKING_URI, _USERNAME and _PASSWORD.
                - secretRef: {name: dsgd-mlflow, optional: true}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: dsgd-results}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
