# A CPU head, and from one to four workers of four GPUs each. KubeRay makes the token, in the Secret
# `transnets`. The head's service is reachable only within the Kubernetes cluster.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: transnets
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2  # what Ray runs here. Told so, KubeRay replaces a failed pod rather than restart it.
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # it runs the drivers, and takes no tasks
    template:
      spec:
        serviceAccountName: transnets
        containers:
          - name: ray-head
            image: transnets
            envFrom:
              - configMapRef: {name: transnets}
              - secretRef: {name: transnets-s3, optional: true}
            resources:
              requests: {cpu: "4", memory: 24Gi}
              limits: {cpu: "4", memory: 24Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: transnets
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: transnets
              envFrom:
                - configMapRef: {name: transnets}
                - secretRef: {name: transnets-s3, optional: true}
              env:
                - {name: TRANSNETS_CACHE, value: /cache}
              volumeMounts:
                - {name: cache, mountPath: /cache}
              resources:
                requests: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4"}
                limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4"}
          volumes:
            - name: cache
              emptyDir: {}
