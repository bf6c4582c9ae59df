# A minimal definition of Open Cluster Management's ClusterClaim, for clusters that have none.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterclaims.cluster.open-cluster-management.io
spec:
  group: cluster.open-cluster-management.io
  scope: Cluster
  names: {kind: ClusterClaim, plural: clusterclaims, singular: clusterclaim}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Value, type: string, jsonPath: .spec.value}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                value: {type: string, minLength: 1, maxLength: 1024}
