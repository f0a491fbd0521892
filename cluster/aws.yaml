# ray up cluster/aws.yaml
#
# A CPU head and up to four spot nodes of four GPUs each. Change the image, the AMI, the bucket and the
# instance profiles first; docs/cluster.md has the steps. Ray's security group admits only SSH from outside.
cluster_name: transnets
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/transnets:0.2.0
  container_name: transnets
  run_options:
    - --env TRANSNETS_STORAGE=s3://my-bucket/transnets
    - --env AWS_DEFAULT_REGION=us-west-2
    - --env AWS_METADATA_SERVICE_NUM_ATTEMPTS=10  # EC2 throttles processes that ask for credentials together
    - --ulimit nofile=65536:65536
  worker_run_options:
    - --env NVIDIA_VISIBLE_DEVICES=all  # Ray picks NVIDIA's runtime, which shows no GPU without this

# ImageId: a current Ubuntu AMI with Docker, the NVIDIA container toolkit and a driver for torch's CUDA.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the drivers, and takes no tasks
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &machine ami-00000000000000000
      IamInstanceProfile: {Name: transnets-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, VolumeType: gp3}
  gpu:
    min_workers: 1
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: *machine
      IamInstanceProfile: {Name: transnets-worker}
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# The image has everything. These two override defaults that would install another Ray.
setup_commands: []
head_setup_commands: []

# The dashboard stays on the head's loopback: `ray dashboard cluster/aws.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    cd /opt/transnets && ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - cd /opt/transnets && ray start --address=$RAY_HEAD_IP:6379
