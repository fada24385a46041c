// The texts follow UCX's format strings. The suite gpu-direct-rdma reads those of a real UCX.
#include "transport/network/ucx_reports.hpp"

#include <doctest/doctest.h>

#include <string>

using tutti::transport::memory_domain_of;
using tutti::transport::UcxRoute;

TEST_CASE("a route tells a card that moves payloads from one that only carries messages, and from TCP") {
  const std::string tcp = "#        lane[1]:  0:tcp/eth0.7.0 md[0]     -> md[0]/tcp/sysdev[255] rma_bw#0 am_bw#0\n";
  const UcxRoute connected = UcxRoute::read(
      "#\n# UCP endpoint\n#        lane[0]: 12:rc_mlx5/mlx5_0:1.0 md[1] -> md[1]/ib/sysdev[3] rma_bw#0 am\n" + tcp);
  CHECK(connected.lanes == "rc_mlx5/mlx5_0:1, tcp/eth0.7");
  CHECK(connected.card_moves_payloads);

  const UcxRoute datagrams = UcxRoute::read("#   lane[0]:  2:srd/rdmap79s0:1.0 md[1] -> md[1]/ib/sysdev[3] am\n" + tcp);
  CHECK(datagrams.uses_card);
  CHECK_FALSE(datagrams.card_moves_payloads);

  CHECK_FALSE(UcxRoute::read(tcp + "#  lane[2]:  3:cuda_copy/cuda.0 md[2] -> md[2]/cuda_cpy rma_bw#1\n").uses_card);
  CHECK(UcxRoute::read("").lanes.empty());
}

TEST_CASE("a port's memory domain is not that of a port with a longer name") {
  const char* const context =
      "#            md 1  :  component 4  mlx5_1 \n"
      "#      resource 0  :  md 0  dev 0  flags -- tcp/eth0\n"
      "#      resource 1  :  md 2  dev 1  flags -- rc_mlx5/xmlx5_1:1\n"
      "#      resource 2  :  md 11 dev 2  flags a- ud_mlx5/mlx5_1:1\n";
  CHECK(memory_domain_of("mlx5_1:1", context) == 11U);
  CHECK_FALSE(memory_domain_of("mlx5_1:2", context).has_value());
  CHECK_FALSE(memory_domain_of("", context).has_value());
}
