#include "worker/connection/connection.h"

namespace weft {
namespace {

class BridgeEnd final : public Layer {
 public:
  BridgeEnd(int id, int peer, bool is_source) : id_(id), peer_(peer), is_source_(is_source) {}

  void forward(Call& call, Script& script) const override {
    carry(Traffic::kActivation, is_source_, is_source_ ? call.inputs[0] : call.outputs[0], script);
  }

  void backward(Call& call, Script& script) const override {
    carry(Traffic::kActivationGradient, !is_source_, is_source_ ? call.input_gradients[0] : call.output_gradients[0],
          script);
  }

 private:
  void carry(Traffic traffic, bool sends, const Tensor& tensor, Script& script) const {
    script.emplace_back(
        Transfer{sends ? Transfer::Kind::kSend : Transfer::Kind::kReceive, {traffic, id_, peer_}, tensor});
  }

  int id_;
  int peer_;
  bool is_source_;
};

}  // namespace

std::shared_ptr<const Layer> make_bridge_source(int id, int peer) {
  return std::make_shared<BridgeEnd>(id, peer, true);
}

std::shared_ptr<const Layer> make_bridge_destination(int id, int peer) {
  return std::make_shared<BridgeEnd>(id, peer, false);
}

}  // namespace weft
