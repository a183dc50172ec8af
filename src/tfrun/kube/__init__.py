"""What every user of Kubernetes shares: the client, the rendering of pods, and the reading of their status."""
