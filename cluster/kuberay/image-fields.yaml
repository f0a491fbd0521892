# Where kustomize finds the images in a RayCluster.
images:
  - kind: RayCluster
    path: spec/headGroupSpec/template/spec/containers/image
  - kind: RayCluster
    path: spec/workerGroupSpecs/template/spec/containers/image
