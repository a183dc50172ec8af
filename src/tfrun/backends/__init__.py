"""The places where a job can run. Each fills in `base.Backend`, and none imports another."""
