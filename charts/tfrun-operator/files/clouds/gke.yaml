accelerators:
  nvidia.com/gpu:
    volumes:
      - {name: nvidia-libraries, hostPath: /home/kubernetes/bin/nvidia/lib, mountPath: /usr/local/nvidia/lib64}
      - {name: nvidia-debug-tools, hostPath: /home/kubernetes/bin/nvidia/bin, mountPath: /usr/local/bin/nvidia}
