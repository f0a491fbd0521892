# kubectl apply -f cluster/kuberay/tune-job.yaml
#
# Runs a sweep on the cluster of ray-cluster.yaml, with one worker to a trial.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: transnets-tune
spec:
  clusterSelector:
    ray.io/cluster: transnets
  entrypoint: >-
    python rayjobs/tune.py
    --data.source s3://my-bucket/reviews
    --run.dir s3://my-bucket/transnets/runs/sweep
    --train.workers 1
