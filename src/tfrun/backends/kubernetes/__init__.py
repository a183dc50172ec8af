"""Jobs on Kubernetes, with nothing installed in the cluster and no more than the `edit` role."""
