"""The built-in names. They are import paths, so checking a name imports nothing."""

BUILT_IN: dict[str, dict[str, str]] = {
    "model": {
        "linear": "dsgd.models.small:linear",
        "mlp": "dsgd.models.small:mlp",
        "lenet": "dsgd.models.small:lenet",
        "resnet18": "dsgd.models.resnet:resnet18",
        "resnet20": "dsgd.models.resnet:resnet20",
        "vgg11": "dsgd.models.vgg:vgg11",
        "quadratics": "dsgd.synthetic.quadratics:Quadratic",
        "phase_retrieval": "dsgd.synthetic.phase_retrieval:PhaseRetrieval",
    },
    "data": {
        "digits": "dsgd.data.built_in:digits",
        "mnist": "dsgd.data.built_in:mnist",
        "fashion_mnist": "dsgd.data.built_in:fashion_mnist",
        "cifar10": "dsgd.data.built_in:cifar10",
        "cifar100": "dsgd.data.built_in:cifar100",
        "tiny_imagenet": "dsgd.data.built_in:tiny_imagenet",
        "quadratics": "dsgd.synthetic.quadratics:data",
        "phase_retrieval": "dsgd.synthetic.phase_retrieval:data",
    },
    "topology": {
        "complete": "dsgd.topology.graphs:complete",
        "disconnected": "dsgd.topology.graphs:disconnected",
        "ring": "dsgd.topology.graphs:ring",
        "grid": "dsgd.topology.graphs:grid",
        "torus": "dsgd.topology.graphs:torus",
        "exponential": "dsgd.topology.graphs:exponential",
        "exponential_undirected": "dsgd.topology.graphs:exponential_undirected",
        "star": "dsgd.topology.graphs:star",
        "hypercube": "dsgd.topology.graphs:hypercube",
        "hierarchical": "dsgd.topology.graphs:hierarchical",
        "random_regular": "dsgd.topology.random_graphs:random_regular",
        "erdos_renyi": "dsgd.topology.random_graphs:erdos_renyi",
        "small_world": "dsgd.topology.random_graphs:small_world",
        "one_peer_exponential": "dsgd.topology.graphs:one_peer_exponential",
        "random_matching": "dsgd.topology.random_graphs:random_matching",
        "base_k": "dsgd.topology.base_k:base_k",
        "directed_ring": "dsgd.topology.graphs:directed_ring",
        "random_directed": "dsgd.topology.random_graphs:random_directed",
    },
    "algorithm": {
        "awc": "dsgd.algorithms.awc:AdaptWhileCommunicate",
        "atc": "dsgd.algorithms.atc:AdaptThenCombine",
        "allreduce": "dsgd.algorithms.allreduce:AllReduce",
        "gradient_tracking": "dsgd.algorithms.gradient_tracking:GradientTracking",
        "exact_diffusion": "dsgd.algorithms.exact_diffusion:ExactDiffusion",
        "quasi_global_momentum": "dsgd.algorithms.quasi_global_momentum:QuasiGlobalMomentum",
        "gradient_push": "dsgd.algorithms.gradient_push:GradientPush",
        "choco": "dsgd.algorithms.choco:Choco",
    },
    "loss": {
        "cross_entropy": "dsgd.losses:cross_entropy",
        "mse": "dsgd.losses:mse",
        "half_squares": "dsgd.losses:half_squares",
        "amplitude": "dsgd.losses:amplitude",
    },
    "data.collate": {"pad": "dsgd.data.items:pad"},
    "metrics": {},
}

ALIASES = {
    "d2": "exact_diffusion",
    "qgm": "quasi_global_momentum",
    "sgp": "gradient_push",
    "stochastic_gradient_push": "gradient_push",
    "choco_sgd": "choco",
    "fully_connected": "complete",
    "ring_of_cliques": "hierarchical",
    "erdős_rényi": "erdos_renyi",
    "watts_strogatz": "small_world",
    "one_peer_exp": "one_peer_exponential",
    "random_matchings": "random_matching",
}
"""What the papers also call a built-in."""

GENERATED = {"quadratics": "half_squares", "phase_retrieval": "amplitude"}
"""The problems that are drawn from the seed, each with its loss. Its model has its name."""
