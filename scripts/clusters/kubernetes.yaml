# Profiles a job on two nodes of a plain Kubernetes cluster; no operator is needed.
# Set the image, the script, the bucket and the accelerators, then:
#
#   kubectl create secret generic profile-store --from-env-file=store.env
#   kubectl apply -f kubernetes.yaml
#
# store.env holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, outside AWS, AWS_ENDPOINT_URL.
apiVersion: v1
kind: Service
metadata:
  name: profile
spec:
  clusterIP: None  # gives the first pod the name profile-0.profile
  publishNotReadyAddresses: true
  selector:
    job-name: profile
---
apiVersion: batch/v1
kind: Job
metadata:
  name: profile
spec:
  completionMode: Indexed
  completions: 2  # the number of nodes, as in parallelism and PET_NNODES
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: profile
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # to save and upload the window after SIGTERM
      containers:
        - name: train
          image: YOUR_IMAGE  # with your script, proflaunch and s3fs
          command: [proflaunch]
          args:
            - train.py
            - launch.nproc_per_node=auto
            - output.dir=s3://YOUR_BUCKET/profiles
            - output.spool_dir=/spool
          env:
            - {name: PET_NNODES, value: "2"}
            - {name: PET_MASTER_ADDR, value: profile-0.profile}
            - {name: PET_MASTER_PORT, value: "29500"}
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          envFrom:
            - secretRef: {name: profile-store}
          resources:
            limits:
              nvidia.com/gpu: 8  # or huawei.com/Ascend910
          volumeMounts:
            - {name: spool, mountPath: /spool}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: spool, emptyDir: {}}  # goes with the pod; a hostPath lets `proflaunch collect` finish later
        - {name: shared-memory, emptyDir: {medium: Memory}}
