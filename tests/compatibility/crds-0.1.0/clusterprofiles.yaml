# A minimal definition of ClusterProfile (KEP-4322), for clusters that have none.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterprofiles.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ClusterProfile, plural: clusterprofiles, singular: clusterprofile}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="ControlPlaneHealthy")].status'}
        - {name: Version, type: string, jsonPath: .status.version.kubernetes}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [clusterManager]
              properties:
                displayName: {type: string}
                clusterManager:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
