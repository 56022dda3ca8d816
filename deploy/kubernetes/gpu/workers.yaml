apiVersion: batch/v1
kind: Job
metadata:
  name: belfry-workers
spec:
  template:
    spec:
      initContainers:
        - name: feeder
          resources:
            requests: {cpu: "32", memory: 16Gi}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
      containers:
        - name: worker
          image: belfry:cuda
          resources:
            requests: {cpu: "16", memory: 32Gi}
            limits: {cpu: null, nvidia.com/gpu: 8}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: imagenet, readOnly: true}
