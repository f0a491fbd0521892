# kubectl apply -f cluster/kuberay/train-job.yaml
#
# Trains on the cluster of ray-cluster.yaml. Delete the job and apply it again to resume the run.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: transnets-train
spec:
  clusterSelector:
    ray.io/cluster: transnets
  entrypoint: >-
    python rayjobs/train.py
    --data.source s3://my-bucket/reviews
    --run.dir s3://my-bucket/transnets/runs/first
    --train.workers 4
