"""Each op's public function, beside its gradients."""
