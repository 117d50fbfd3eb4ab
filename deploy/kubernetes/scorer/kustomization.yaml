# For workers too, put ../workers in the place of ../base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - deployment.yaml
  - service.yaml
  - networkpolicy.yaml
