# Google Cloud: a CPU head, and up to four GPU workers. Create the network as docs/deploy.md shows,
# and fill in CHANGE_ME. Then, from the repository's root:
#
#   ray up deploy/gcp.yaml
#   ray submit deploy/gcp.yaml orchestrator/main.py
cluster_name: dsgd
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: gcp
  project_id: CHANGE_ME_PROJECT_ID
  region: us-central1
  availability_zone: us-central1-a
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
        # Without this, Ray takes the region's first subnet. That is usually the default network's,
        # whose firewall opens SSH to the whole internet.
        networkInterfaces:
          - subnetwork: regions/us-central1/subnetworks/dsgd
            accessConfigs: [{name: external, type: ONE_TO_ONE_NAT}]
        disks:
          - boot: true
            autoDelete: true
            type: PERSISTENT
            initializeParams:
              diskSizeGb: 200
              diskType: zones/us-central1-a/diskTypes/pd-balanced
              sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
      machineType: n2-standard-4
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      machineType: g2-standard-8  # one NVIDIA L4
      scheduling: {onHostMaintenance: TERMINATE}  # a machine with a GPU cannot migrate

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
  - bash ~/dsgd-cluster/node/install.sh head google-api-python-client cryptography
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
