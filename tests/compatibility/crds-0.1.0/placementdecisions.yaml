# A minimal definition of PlacementDecision (KEP-5313), for clusters that have none.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementdecisions.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: PlacementDecision, plural: placementdecisions, singular: placementdecision}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [decisions]
          properties:
            schedulerName: {type: string}
            decisions:
              type: array
              maxItems: 100
              items:
                type: object
                required: [clusterProfileRef]
                properties:
                  reason: {type: string}
                  clusterProfileRef:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      namespace: {type: string}
