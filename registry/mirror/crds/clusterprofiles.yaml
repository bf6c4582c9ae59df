# ClusterProfile (KEP-4322), for clusters that have no definition. The registry's `kubectl explain` shows it too.
# A status keeps fields that are not listed here, since other cluster managers may share the definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterprofiles.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ClusterProfile, plural: clusterprofiles, singular: clusterprofile, categories: [multicluster]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="ControlPlaneHealthy")].status'}
        - {name: Version, type: string, jsonPath: .status.version.kubernetes}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema: &schema
        openAPIV3Schema:
          description: One cluster of a fleet. Its namespace usually stands for its cluster set.
          type: object
          required: [spec]
          properties:
            spec:
              description: What the cluster is called, and who manages it.
              type: object
              required: [clusterManager]
              properties:
                displayName: {type: string, description: A name to show to people.}
                clusterManager:
                  description: The system that writes this profile.
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, description: The same as the label x-k8s.io/cluster-manager.}
            status:
              description: What was last learned about the cluster.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  description: Whether the cluster is healthy, and whether it has joined.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      type: {type: string, description: ControlPlaneHealthy or Joined.}
                      status: {type: string, description: "True, False or Unknown."}
                      reason: {type: string, description: "The cause in one word, for programs."}
                      message: {type: string, description: "The cause in a sentence, for people."}
                      lastTransitionTime: {type: string, format: date-time, description: When the status last changed.}
                version:
                  description: What the cluster runs.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    kubernetes: {type: string, description: "Its API server's version, such as v1.34.3."}
                properties:
                  description: The cluster's claims, but for those that are empty or too long.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: {type: string, description: "The claim's name, of at most 253 characters."}
                      value: {type: string, description: "The claim's value, of 1 to 1024 characters."}
                accessProviders:
                  description: The ways to reach the cluster's API server. They hold no credential.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: {type: string, description: Selects the credential plugin in a controller's provider file.}
                      cluster:
                        description: Where to connect, in the form of a kubeconfig's cluster.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          server: {type: string, description: The URL to call.}
                          certificate-authority-data:
                            description: The CAs to trust, as PEM in base64. Without it, the system's are trusted.
                            type: string
                          extensions:
                            description: Settings for the credential plugin, each with a name and an extension.
                            type: array
                            items: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - name: v1alpha2
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
