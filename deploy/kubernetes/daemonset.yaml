# Labels each NVIDIA node through node-feature-discovery, and publishes metrics through node_exporter.
# The runtime class and BACKEND are NVIDIA's, so AMD nodes need a copy of this under another name and selector:
#   - build its image on a ROCm base, and set BACKEND to hip;
#   - match the labels pci-1200_1002, pci-0380_1002 and pci-0300_1002 in place of the three below
#     (stock node-feature-discovery gives each as feature.node.kubernetes.io/LABEL.present);
#   - tolerate amd.com/gpu, drop runtimeClassName, and run privileged for /dev/kfd and /dev/dri.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fmoe-doctor
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fmoe-doctor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fmoe-doctor}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            # Stock node-feature-discovery labels by class and vendor. NVIDIA's GPU operator sets it to vendor alone.
            nodeSelectorTerms:
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-0302_10de.present, operator: Exists}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-0300_10de.present, operator: Exists}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: Exists}]
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      runtimeClassName: nvidia
      # To see other pods' processes on a GPU, and leave that GPU alone.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: fmoe-doctor
          image: my-engine:checked # From deploy/Dockerfile.
          command:
            - /bin/sh
            - -c
            - |
              trap exit TERM
              while :; do
                # Only an absent or stale record (exit 3) needs the GPUs.
                fmoe-doctor status --backend "$BACKEND" >/dev/null
                [ $? -ne 3 ] || fmoe-doctor --backend "$BACKEND" --level "$LEVEL"
                fmoe-doctor status --backend "$BACKEND" \
                  --labels "$FEATURES/fmoe-doctor" --prometheus "$METRICS/fmoe-doctor.prom" >/dev/null
                sleep 600 & wait
              done
          env:
            - {name: BACKEND, value: cuda}
            - {name: LEVEL, value: standard}
            - {name: FEATURES, value: /features}
            - {name: METRICS, value: /metrics}
            - {name: FMOE_STATE_DIR, value: /scratch/state}
            - {name: FMOE_CACHE_DIR, value: /scratch/cache}
            # Sees every GPU, and claims none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          volumeMounts:
            - {name: features, mountPath: /features}
            - {name: metrics, mountPath: /metrics}
            - {name: scratch, mountPath: /scratch}
      volumes:
        - name: features
          hostPath: {path: /etc/kubernetes/node-feature-discovery/features.d, type: DirectoryOrCreate}
        - name: metrics
          hostPath: {path: /var/lib/node_exporter/textfile_collector, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
