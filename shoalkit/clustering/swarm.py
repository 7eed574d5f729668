class Swarm:
    pass
