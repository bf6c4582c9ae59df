# PlacementDecision (KEP-5313), for clusters that have no definition. The registry's `kubectl explain` shows it too.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementdecisions.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: PlacementDecision, plural: placementdecisions, singular: placementdecision, categories: [multicluster]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: &schema
        openAPIV3Schema:
          description: >-
            One slice of the clusters that a scheduler chose. The whole decision is the union of the slices that share
            the label multicluster.x-k8s.io/decision-key.
          type: object
          required: [decisions]
          properties:
            schedulerName: {type: string, description: The scheduler that chose.}
            decisions:
              description: Up to 100 of the chosen clusters.
              type: array
              maxItems: 100
              items:
                type: object
                required: [clusterProfileRef]
                properties:
                  reason: {type: string, description: "What the cluster was chosen for, in words for people."}
                  clusterProfileRef:
                    description: The chosen cluster's ClusterProfile.
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, description: The profile's name.}
                      namespace: {type: string, description: "The profile's namespace. Default: the decision's."}
    - name: v1alpha2
      served: true
      storage: false
      schema: *schema
