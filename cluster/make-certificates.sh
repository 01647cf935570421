#!/usr/bin/env bash
# Makes a private authority, one certificate that it signs, and a Dask configuration that demands it.
# Copy the folder to the same path on each host, then: export DASK_CONFIG=FOLDER/dask.yaml
# Whoever can read the folder can run code on the cluster.
set -euo pipefail
[ $# = 1 ] || { echo "usage: $0 NEW_FOLDER" >&2 && exit 2; }
umask 077
mkdir -- "$1"
cd -- "$1"

new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
"${new[@]}" -subj "/CN=dasksr authority" -keyout ca.key -out ca.pem \
  -addext keyUsage=critical,keyCertSign
"${new[@]}" -subj "/CN=dasksr member" -keyout member.key -out member.pem \
  -addext basicConstraints=critical,CA:FALSE -CA ca.pem -CAkey ca.key
rm ca.key # Nothing else can ever be signed.

here=${PWD//\'/\'\'} # Quoted for YAML.
cat >dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: '$here/ca.pem'
      scheduler: &member {cert: '$here/member.pem', key: '$here/member.key'}
      worker: *member
      client: *member
  scheduler:
    worker-ttl: 60s # How long the tiles of a silent worker wait. Dask's default is 5 minutes.
  dashboard:
    link: http://127.0.0.1:{port}/status # It has no password, so reach it through ssh -L.
  nanny:
    pre-spawn-environ:
      MALLOC_TRIM_THRESHOLD_: null # Or each tile's memory is handed back, and faulted in again.
YAML
echo "export DASK_CONFIG=$(printf %q "$PWD/dask.yaml")"
