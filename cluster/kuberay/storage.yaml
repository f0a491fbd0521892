# Where runs go, and who may write there. Every pod takes its keys from the Secret `transnets-s3` if there
# is one, and otherwise acts as this service account.
apiVersion: v1
kind: ConfigMap
metadata:
  name: transnets
data:
  TRANSNETS_STORAGE: s3://my-bucket/transnets
  AWS_DEFAULT_REGION: us-west-2
  # AWS_ENDPOINT_URL: https://s3.example.com
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: transnets
  # annotations:
  #   eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/transnets
