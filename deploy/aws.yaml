# AWS: a CPU head, and up to four GPU workers. Fill in the two CHANGE_ME values as docs/deploy.md
# shows. Then, from the repository's root:
#
#   ray up deploy/aws.yaml
#   ray submit deploy/aws.yaml orchestrator/main.py
cluster_name: dsgd
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # `ray down` deletes the machines and their disks

auth:
  ssh_user: ubuntu

# `ray up` sends your ~/.ray/auth_token to every node, and creates it if need be.
auth_mode: token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and MLflow, and no training
    node_config:
      <<: &machine
        ImageId: CHANGE_ME_IMAGE_ID
        # Without a group of yours, Ray makes one that opens SSH to the whole internet.
        SecurityGroupIds: [CHANGE_ME_SECURITY_GROUP_ID]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
      InstanceType: m6i.xlarge
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6.2xlarge  # one NVIDIA L4

# Listed one by one, since Ray reads every file under a mount, even those that rsync leaves out.
file_mounts:
  ~/dsgd-cluster/node: deploy/node
  ~/dsgd-cluster/code/actors: actors
  ~/dsgd-cluster/code/dsgd: dsgd
  ~/dsgd-cluster/code/orchestrator: orchestrator
  ~/dsgd-cluster/code/tune_spaces: tune_spaces
  ~/dsgd-cluster/code/pyproject.toml: pyproject.toml
  ~/dsgd-cluster/code/requirements.txt: requirements.txt
rsync_exclude: [__pycache__]
cluster_synced_files: [~/dsgd-cluster/versions.txt]

# A new machine runs its own updates at first, and holds apt's locks meanwhile.
setup_commands:
  - cloud-init status --wait || true
  - sudo apt-get update -qq || true
  - sudo apt-get install -y -qq -o DPkg::Lock::Timeout=600 python3-venv
# Add the libraries that your model imports to both lines.
head_setup_commands:
  - bash ~/dsgd-cluster/node/install.sh head boto3
worker_setup_commands:
  - bash ~/dsgd-cluster/node/install.sh worker

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard;
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379
