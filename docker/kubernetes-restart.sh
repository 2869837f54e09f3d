#!/usr/bin/env bash
# Restarts the pods of kubernetes-cluster.yaml one at a time, which applies a changed manifest.
# Each is evicted, not deleted, so the disruption budget refuses while another is not ready.
set -euo pipefail

namespace=${1:-default}
k() { kubectl --namespace "$namespace" "$@"; }
state() { k get pod "$1" --output 'jsonpath={.metadata.uid} {.status.conditions[?(@.type=="Ready")].status}'; }

pods=$(k get pods --selector app.kubernetes.io/name=leasehold --output 'jsonpath={.items[*].metadata.name}')
for pod in $pods; do
  read -r old _ <<<"$(state "$pod")"
  eviction='{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "'$pod'"}}'
  until k create --raw "/api/v1/namespaces/$namespace/pods/$pod/eviction" --filename - <<<"$eviction"; do
    sleep 2
  done
  until read -r new ready <<<"$(state "$pod")" && [[ $new != "$old" && $ready == True ]]; do
    sleep 2
  done
  echo "$pod is ready again"
done
