# kubectl apply -k cluster/kuberay
#
# The cluster and TensorBoard. Change the image here, and the bucket in storage.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - storage.yaml
  - ray-cluster.yaml
  - tensorboard.yaml
images:
  - name: transnets
    newName: registry.example.com/transnets
    newTag: 0.2.0
configurations:
  - image-fields.yaml
