# kubectl port-forward deployment/transnets-tensorboard 6006
#
# TensorBoard has no login, so it listens on its pod's loopback and has no service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: transnets-tensorboard
spec:
  selector:
    matchLabels: {app: transnets-tensorboard}
  template:
    metadata:
      labels: {app: transnets-tensorboard}
    spec:
      serviceAccountName: transnets
      containers:
        - name: tensorboard
          image: transnets
          command: [tensorboard, --logdir=$(TRANSNETS_STORAGE)/runs, --host=127.0.0.1, --load_fast=false]
          envFrom:
            - configMapRef: {name: transnets}
            - secretRef: {name: transnets-s3, optional: true}
          env:
            # With s3fs's remembered listings, a live run would never refresh.
            - {name: FSSPEC_S3, value: '{"use_listings_cache": false}'}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
