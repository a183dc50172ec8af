image: tensorflow/tensorflow:2.22.0
workers: 2
# For each worker.
gpus: 0
# Given to train.py.
args: []
