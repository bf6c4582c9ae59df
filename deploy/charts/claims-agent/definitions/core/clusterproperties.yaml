# A minimal definition of the About API's ClusterProperty (KEP-2149), for clusters that have none.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterproperties.about.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/3084
spec:
  group: about.k8s.io
  scope: Cluster
  names: {kind: ClusterProperty, plural: clusterproperties, singular: clusterproperty}
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns: &columns
        - {name: Value, type: string, jsonPath: .spec.value}
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [value]
              properties:
                value: {type: string, minLength: 1}
    - name: v1alpha1
      served: true
      storage: false
      additionalPrinterColumns: *columns
      schema: *schema
