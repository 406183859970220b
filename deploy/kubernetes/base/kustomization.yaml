# docs/deployment.md says how to name your image and make the Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: demur
labels:
  - pairs:
      app.kubernetes.io/name: demur
    includeSelectors: true
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - scaling.yaml
images:
  - name: demur
    newTag: 0.1.0
