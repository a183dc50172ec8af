accelerators:
  nvidia.com/gpu:
    volumes:
      - {name: lib, hostPath: /usr/lib/nvidia-384, mountPath: /usr/local/nvidia/lib64}
      - {name: bin, hostPath: /usr/lib/nvidia-384/bin, mountPath: /usr/local/nvidia/bin}
      - name: libcuda
        hostPath: /usr/lib/x86_64-linux-gnu/libcuda.so.1
        mountPath: /usr/lib/x86_64-linux-gnu/libcuda.so.1
