#!/bin/sh
# Writes crds.yaml and operator.yaml from the chart, here or into the folder that is given. Needs helm.
set -eu
here=$(dirname "$0")
out=${1:-$here}

render() {
  echo "# Made from charts/tfrun-operator by deploy/render.sh. docs/operator.md says how to use it."
  helm template tfrun-operator "$here/../charts/tfrun-operator" --namespace tfrun --no-hooks \
    --set image=registry.example/tfrun:0.1.0 "$@"
}

render --show-only templates/crds.yaml > "$out/crds.yaml"
{
  printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: tfrun\n'
  render --set crds.install=false
} > "$out/operator.yaml"
