apiVersion: v2
name: tfjob-example
description: Submits one TFJob. Copy it as the start of a chart for your own training.
type: application
version: 0.1.0
