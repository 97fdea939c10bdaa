"""The Ray side: starting a cluster, placing actors, and gossip through the object store."""
