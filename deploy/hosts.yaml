# Your own hosts, over SSH. Fill in the four CHANGE_ME values. Then, from the repository's root:
#
#   ray up cluster.yaml
#   ray submit cluster.yaml orchestrator/main.py
#
# docs/deploy.md says what the hosts need.
cluster_name: dsgd

provider:
  type: local
  head_ip: CHANGE_ME_HEAD_ADDRESS
  worker_ips: [CHANGE_ME_WORKER_ADDRESS]  # any number of them; [] for the head alone

auth:
  ssh_user: CHANGE_ME_USER
  # Ray copies this key to the head, which logs in to the workers with it. Make one for the purpose.
  ssh_private_key: CHANGE_ME_KEY_FILE

# `ray up` sends your ~/.ray/auth_token to every node, and creates it if need be.
auth_mode: token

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

# Add the libraries that your model imports to both lines.
head_setup_commands:
  - bash ~/dsgd-cluster/node/install.sh head
worker_setup_commands:
  - bash ~/dsgd-cluster/node/install.sh worker

head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler never starts the workers of a fixed list of hosts.
  - >-
    ulimit -n hard; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379
