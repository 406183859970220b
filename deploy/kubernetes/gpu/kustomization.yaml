# One NVIDIA GPU for each replica. Build the image with --build-arg DEVICE=cuda.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: demur
    newTag: 0.1.0-cuda
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: demur
      spec:
        strategy: # there may be no spare GPU for a surge
          rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
        template:
          spec:
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: demur
                env:
                  - { name: DEMUR_DEVICE, value: cuda }
                resources:
                  requests: { memory: 3Gi }
                  limits: { memory: 6Gi, nvidia.com/gpu: 1 }
