# A minimal definition of the Multi-Cluster Services API's ServiceImport (KEP-1645), for clusters that have none.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceimports.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ServiceImport, plural: serviceimports, singular: serviceimport, shortNames: [svcim, svcimport]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: IP, type: string, jsonPath: .spec.ips}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [type, ports]
              properties:
                type: {type: string, enum: [ClusterSetIP, Headless]}
                ports:
                  type: array
                  items:
                    type: object
                    required: [port]
                    properties:
                      name: {type: string}
                      protocol: {type: string}
                      port: {type: integer, format: int32}
                      appProtocol: {type: string}
                ips: {type: array, maxItems: 2, items: {type: string}}
                ipFamilies: {type: array, maxItems: 2, items: {type: string}}
                sessionAffinity: {type: string}
                sessionAffinityConfig:
                  type: object
                  properties:
                    clientIP:
                      type: object
                      properties:
                        timeoutSeconds: {type: integer, format: int32}
                internalTrafficPolicy: {type: string}
                trafficDistribution: {type: string}
            status:
              type: object
              properties:
                endpointSliceObjects: {type: string, enum: [Present, Absent]}
                clusters:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [cluster]
                  items:
                    type: object
                    required: [cluster]
                    properties:
                      cluster: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
    - name: v1alpha1
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
