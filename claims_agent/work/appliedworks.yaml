# A minimal definition of the Work API's AppliedWork, for clusters that have none.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appliedworks.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Cluster
  names: {kind: AppliedWork, plural: appliedworks, singular: appliedwork}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [workName, workNamespace]
              properties:
                workName: {type: string}
                workNamespace: {type: string}
            status:
              type: object
              properties:
                appliedResources:
                  type: array
                  items:
                    type: object
                    required: [ordinal]
                    properties:
                      ordinal: {type: integer}
                      group: {type: string}
                      version: {type: string}
                      kind: {type: string}
                      resource: {type: string}
                      namespace: {type: string}
                      name: {type: string}
                      uid: {type: string}
