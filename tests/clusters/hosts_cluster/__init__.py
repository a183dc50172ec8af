"""A login node and three hosts with real Slurm and sshd, in namespaces that have no route out.

Commands run on the login node as alice, who is not root. The hosts see its files, as on a shared disk, but each has
a /srv of its own, and its only Python is 3.8.
"""
