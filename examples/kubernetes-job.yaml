# Runs `wireup check` on 4 pods. Put in your image, which must hold wireup, and then:
#   kubectl create secret generic wireup-key --from-literal=key="$(openssl rand -hex 32)"
#   kubectl apply -f kubernetes-job.yaml
apiVersion: v1
kind: Service
metadata:
  name: ranks
spec:
  clusterIP: None                 # headless: pod 0 is found as check-0.ranks
  publishNotReadyAddresses: true  # a rank may not be ready until it has joined
  selector:
    job-name: check
---
apiVersion: batch/v1
kind: Job
metadata:
  name: check
spec:
  completionMode: Indexed  # JOB_COMPLETION_INDEX is the rank
  completions: 4
  parallelism: 4           # all ranks must run at once
  backoffLimit: 0          # a pod that replaces another cannot rejoin
  template:
    spec:
      subdomain: ranks
      restartPolicy: Never
      containers:
        - name: rank
          image: YOUR-IMAGE
          command: [wireup, check]
          env:
            - name: WIREUP_SIZE
              value: "4"
            - name: WIREUP_JOIN_TIMEOUT  # covers scheduling and pulling the image
              value: "600"
            - name: WIREUP_JOB           # keeps out the pods of an earlier Job of this name
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: WIREUP_KEY
              valueFrom:
                secretKeyRef:
                  name: wireup-key
                  key: key
