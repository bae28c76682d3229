#include "cli/signal_watch.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <thread>

namespace weft {
namespace {

class SignalWatch {
 public:
  SignalWatch(const std::vector<int>& signals, std::function<void(int)> on_signal) : on_signal_(std::move(on_signal)) {
    for (const int signal : signals) signals_.add(signal, boost::asio::signal_set::flags::restart);
    wait();
    thread_ = std::jthread([this] { loop_.run(); });
  }

  ~SignalWatch() { loop_.stop(); }

 private:
  void wait() {
    signals_.async_wait([this](boost::system::error_code error, int signal) {
      if (error) return;
      on_signal_(signal);
      wait();
    });
  }

  std::function<void(int)> on_signal_;
  boost::asio::io_context loop_;
  boost::asio::signal_set signals_{loop_};
  std::jthread thread_;
};

}  // namespace

std::shared_ptr<void> watch_signals(const std::vector<int>& signals, std::function<void(int)> on_signal) {
  return std::make_shared<SignalWatch>(signals, std::move(on_signal));
}

}  // namespace weft
