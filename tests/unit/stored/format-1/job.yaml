version: 1
name: sample
command: [python, train.py, --lr, "0.1"]
env: {MODE: on, SEED: 010}
max_restarts: 1
timeout: 2h
roles:
  worker: {count: 3, cpus: 2, memory: 1Gi}
  ps: {count: 1, env: {MODE: serve}}
