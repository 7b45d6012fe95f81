# A scan on Kubernetes, with KubeRay 1.5.1 or later.
# First push a CUDA image of docker/Dockerfile, and put its name in place of cansweep:cuda. Then:
#   kubectl apply -f jobs/volume.yaml -f jobs/rayjob.yaml
# A RayJob runs only once. To resume or extend the scan, which stays on the volume, make it anew:
#   kubectl delete --cascade=foreground -f jobs/rayjob.yaml && kubectl apply -f jobs/rayjob.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: cansweep
data:
  scan.yaml: |
    name: kuberay
    sizes: [16, 24, 32, 48, 64]
    target_error: 5e-4
    time_limit: 2h
    resources: {device: cuda, max_trials: 4}
  # Status 3 says that time_limit is up. KubeRay would take it for a failure and run the scan again.
  run.sh: |
    cansweep run /config/scan.yaml --out /scans/kuberay --ray-address auto || [ $? -eq 3 ]
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cansweep
spec:
  entrypoint: sh /config/run.sh
  shutdownAfterJobFinishes: true
  backoffLimit: 3
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            # The image's home and environment keep Ray from contacting outside addresses.
            - name: head
              image: cansweep:cuda
              # Ray's client server is not used, and can fail the start on a busy node.
              env: [{name: RAY_START_HOOK, value: cansweep.cluster.startup.disable_client_server}]
              resources:
                limits: {cpu: "2", memory: 6Gi}
              volumeMounts:
                - {name: config, mountPath: /config}
                - {name: scans, mountPath: /scans}
          volumes:
            - name: config
              configMap: {name: cansweep}
            - name: scans
              persistentVolumeClaim: {claimName: cansweep-scans}
    workerGroupSpecs:
      - groupName: gpu
        # Nothing autoscales here, and the scan starts when all are up. Keep the three equal.
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: cansweep:cuda
                resources:
                  limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: 1}
