# kubectl create secret generic transnets-serve --from-literal=TRANSNETS_TOKEN=...
# kubectl apply -f cluster/kuberay/ray-service.yaml
#
# Serves the newest finished run under `run`, at the service transnets-serve-serve-svc, port 8000. It has a
# small cluster of its own, and needs storage.yaml. Set both images to yours.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: transnets-serve
spec:
  serveConfigV2: |
    applications:
      - name: transnets
        import_path: transnets.jobs.serve:build
        route_prefix: /
        args:
          run: s3://my-bucket/transnets/nightly
        deployments:
          - name: transnets
            num_replicas: 2
            ray_actor_options: {num_cpus: 1}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          serviceAccountName: transnets
          containers:
            - name: ray-head
              image: registry.example.com/transnets:0.2.0
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "1", memory: 4Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: transnets
            containers:
              - name: ray-worker
                image: registry.example.com/transnets:0.2.0
                envFrom:
                  - configMapRef: {name: transnets}
                  - secretRef: {name: transnets-s3, optional: true}
                  - secretRef: {name: transnets-serve}
                resources:
                  requests: {cpu: "2", memory: 8Gi}
                  limits: {cpu: "2", memory: 8Gi}
