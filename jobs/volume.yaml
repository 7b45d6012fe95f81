# Where jobs/rayjob.yaml keeps its scans. Apply it once: deleting it deletes them all.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cansweep-scans
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
