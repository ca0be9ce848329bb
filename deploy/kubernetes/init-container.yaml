# A server that starts only after its own image has passed on its own GPU, and then on the paths that passed.
# For AMD: --backend hip, and amd.com/gpu.
apiVersion: v1
kind: Pod
metadata:
  name: moe-server
spec:
  initContainers:
    - name: check
      image: my-engine:checked # From deploy/Dockerfile.
      command: [fmoe-doctor, --backend, cuda, --level, quick]
      terminationMessagePolicy: FallbackToLogsOnError
      env:
        - {name: FMOE_STATE_DIR, value: /record}
      resources:
        limits: {nvidia.com/gpu: "1"}
      volumeMounts:
        - {name: record, mountPath: /record}
  containers:
    - name: server
      image: my-engine:checked
      command: [fmoe-doctor, run, --, python, serve.py]
      env:
        - {name: FMOE_STATE_DIR, value: /record}
      resources:
        limits: {nvidia.com/gpu: "1"}
      volumeMounts:
        - {name: record, mountPath: /record}
  volumes:
    - name: record
      emptyDir: {}
