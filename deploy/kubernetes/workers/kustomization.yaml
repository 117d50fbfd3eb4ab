apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - deployment.yaml
  - service.yaml
patches:
  # The learner and the workers alike.
  - target:
      kind: StatefulSet|Deployment
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: STREAMDP_UPDATES_TOPIC, value: streamdp-updates}
