// The first kernel of kernels.c, for IREE, which repeats the dispatch by a flag of its compiler.
func.func @main(%x: tensor<32xi32>) -> tensor<32xi32> {
  %y = flow.dispatch.workgroups(%x) : (tensor<32xi32>) -> %x =
      (%io: !iree_tensor_ext.dispatch.tensor<readwrite:tensor<32xi32>>) {
    %id = flow.dispatch.workgroup.id[0] : index
    %c16 = arith.constant 16 : index
    %one = arith.constant dense<1> : tensor<16xi32>
    %at = arith.muli %id, %c16 : index
    %part = iree_tensor_ext.dispatch.tensor.load %io, offsets = [%at], sizes = [16], strides = [1] : !iree_tensor_ext.dispatch.tensor<readwrite:tensor<32xi32>> -> tensor<16xi32>
    %sum = arith.addi %part, %one : tensor<16xi32>
    iree_tensor_ext.dispatch.tensor.store %sum, %io, offsets = [%at], sizes = [16], strides = [1] : tensor<16xi32> -> !iree_tensor_ext.dispatch.tensor<readwrite:tensor<32xi32>>
    flow.return
  } count() -> (index, index, index) {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    flow.return %c2, %c1, %c1 : index, index, index
  }
  return %y : tensor<32xi32>
}
